"""The network toolbox run over a stored run or a graph file, in pieces that resume."""
