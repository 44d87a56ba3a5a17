"""Picks features, fits models and exports them for the agent.

From Python, with a `peewit_trainer.data.dataset.Dataset`:

    from peewit_trainer.select.methods import select
    from peewit_trainer.models.fit import fit_model
    from peewit_trainer.models.export import export, write_model

    chosen = select(dataset, "rfe", k=5, seed=42).features
    part = dataset.columns(chosen)
    fitted = fit_model(part, "dt", seed=42, max_depth=10)  # or "knn", points=500
    write_model(path, export(fitted, part, quality={...}))  # checked against `fitted`, written atomically

`peewit_trainer.prepare.split` leaves out whole origins, and `peewit_trainer.metrics` measures rows.
"""
