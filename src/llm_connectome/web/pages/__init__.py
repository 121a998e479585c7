"""The explorer's pages. Each is a function of a `View` and its address's parts, and gives its template's values."""
