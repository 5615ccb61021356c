"""Writes the compatibility fixtures of the current format version: small models and their results.

Run it once for a new version. It refuses to replace fixtures, which stand for users' files.
"""

import json
from pathlib import Path

import numpy as np

from cofi_rs import BinaryModel, ImplicitModel, Interactions, Model, RatingModel
from cofi_rs.state.migrations import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "tests" / "model_files"
PAIRS = [(user, item) for user in range(8) for item in range(6) if (user + 2 * item) % 5]
ITEM_NAMES = ["Amélie", "Brazil", "Coco", "Dune", "Elf", "東京物語"]
ITEM_FEATURES = {
    "item": [*ITEM_NAMES, "Unrated"],
    "year": [2001, 1985, 2017, 2021, 2003, None, 1999],
    "tags": ["calm|odd", "odd", "calm", "loud|odd", "loud", "calm", "loud"],
}


def make_data(
    high_value: int, low_value: int, *, has_text_ids: bool, has_times: bool = False
) -> Interactions:
    users = [f"user {user}" if has_text_ids else 2**63 + user for user, _ in PAIRS]
    items = [ITEM_NAMES[item] if has_text_ids else item - 2 for _, item in PAIRS]
    values = [low_value if (user + item) % 2 else high_value for user, item in PAIRS]
    times = [1_700_000_000 + 86_400 * ((3 * user + 5 * item) % 11) for user, item in PAIRS]
    return Interactions.from_arrays(users, items, values, times if has_times else None)


def refit_model(model: Model, data: Interactions) -> Model:
    """Return a refit that has an orientation and the hash of a forgotten user."""
    model.fit(data).fit(data.take(slice(1, None)), init=model)
    return model.forget(model.user_ids_[-1])


def fit_models() -> dict[str, Model]:
    return {
        "ratings-refit": refit_model(RatingModel(2), make_data(5, 2, has_text_ids=False)),
        "implicit-dislikes-refit": refit_model(
            ImplicitModel(2, allow_dislikes=True),
            make_data(9, -1, has_text_ids=True, has_times=True),
        ),
        "ratings-bayes": RatingModel(2).fit(
            make_data(5, 2, has_text_ids=True, has_times=True), item_features=ITEM_FEATURES
        ),
        "ratings-als": RatingModel(2, solver="als")
        .fit(make_data(5, 2, has_text_ids=False))
        .set_titles({0: "Heat"}),
        "binary-bayes": BinaryModel(2).fit(make_data(1, 0, has_text_ids=False)),
        "binary-lbfgs": BinaryModel(2, solver="lbfgs").fit(make_data(1, 0, has_text_ids=True)),
        "implicit-hybrid": ImplicitModel(2, link_weight=1).fit(
            make_data(9, 1, has_text_ids=True), item_features=ITEM_FEATURES
        ),
        "implicit-timed": ImplicitModel(2).fit(make_data(9, 1, has_text_ids=True, has_times=True)),
        "implicit-als": ImplicitModel(2, solver="als").fit(make_data(9, 1, has_text_ids=False)),
    }


def list_expressions(model: Model) -> list[str]:
    """Return expressions that, evaluated in order, read every part of the file."""
    user, (item, other_item) = model.user_ids_.tolist()[1], model.item_ids_.tolist()[:2]
    expressions = [
        "model.user_ids_",
        "model.item_ids_",
        "list(model.titles_.values())",
        "model.user_counts_",
        "model.cost_history_[-1]",
        "model.predict_table().values",
        f"model.recommend({user!r})['score']",
        "model.recommend_for({})['score']",
        f"model.recommend_for({ {item: 1, other_item: 1} })['score']",
        f"model.explain({user!r}, {item!r})['contribution']",
    ]
    if "refit" in model.settings_:
        expressions += ["model.get_item_vectors()", "model.get_query_vectors()"]
    if model.kind == "ratings" and model.settings_["solver"] == "bayes":
        expressions.append(f"model.predict({user!r}, {item!r}, return_std=True)")
    if model.knows_items("Unrated"):
        features = {"item": ["New"], "year": [1990], "tags": ["calm|loud"]}
        expressions.append(f"model.update(item_features={features}).item_factors_[-1]")
    # The first row predates every stored time, and the second has no time.
    for times in ([1_600_000_000], None):
        rows = f"Interactions.from_arrays([{user!r}], [{item!r}], [1], {times})"
        expressions.append(f"model.update({rows}).predict({user!r}, model.item_ids_)")
    return expressions


def main() -> None:
    output_directory = FIXTURE_DIRECTORY / f"version-{FORMAT_VERSION}"
    output_directory.mkdir(parents=True)
    for name, model in fit_models().items():
        model.save(path := output_directory / f"{name}.cofi")
        namespace = {"model": model, "Interactions": Interactions}
        records = [
            [expression, np.asarray(eval(expression, namespace)).tolist()]
            for expression in list_expressions(model)
        ]
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        path.with_suffix(".jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
