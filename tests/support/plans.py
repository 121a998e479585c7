def scans(database, calls):
    """The steps of these queries' plans that read every node of a label, or every relationship of a type."""

    def steps(plan):
        yield plan["operatorType"], plan["args"].get("Details", "")
        for child in plan.get("children", []):
            yield from steps(child)

    with database._session("READ", 60) as session:
        plans = [
            session.run(f"EXPLAIN {query}", parameters).consume().plan for query, parameters in dict(calls).items()
        ]
    return [
        step
        for plan in plans
        for step in steps(plan)
        if "Scan" in step[0] and not step[1].endswith((":Run", ":Layer")) and ":Run(" not in step[1]
    ]


def ask_everything(db, run, layer, feature, word):
    """One question of each kind."""
    for ask in (
        db.feature,
        db.neighbours,
        db.aligned,
        db.targets,
        db.sources,
        db.drivers,
        db.driven,
        db.relays,
        db.examples,
    ):
        ask(run, layer, feature)
    for ask in db.hubs, db.supernodes, db.coupling_matrix, db.virtual_weights, db.to_igraph:
        ask(run, layer)
    db.couplings(run, layer, limit=10)
    db.couplings(run, layer, 0, upstream=True)
    db.projections(run, layer, 0, upstream=True)
    db.search(run, word)
    db.paths(run, layer, feature, layer + 1)
    db.to_igraph(run, layer=layer, supernode=0, hops=1)
    lists = " ".join(f"{name} {{ next }}" for name in ("neighbours", "aligned", "targets", "sources"))
    db.graphql(f'{{ hubs(run: "{run}") {{ items {{ examples {{ token }} {lists} }} }} }}')
