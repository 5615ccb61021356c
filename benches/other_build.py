"""Fits on this build beside another build of cofi_rs, such as an earlier release.

Each fit runs in a new process, from raw arrays. The two builds alternate, and a time is the median
of the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import Any, NamedTuple

from common import FIT_KEYWORDS, compute_rmse, load_synthetic_split, print_result, time_call

import cofi_rs


class Fit(NamedTuple):
    model_name: str
    keywords: dict[str, Any]
    shape: str = "ml10m"


ALS = {"factors": 64, "solver": "als", "iterations": 10, "tol": 0, "regularization": 0.05}
IMPLICIT_ALS = ALS | {"alpha0": 0.3, "regularization": 0.005}
FITS = {
    "als": Fit("RatingModel", ALS),
    "als_256": Fit("RatingModel", ALS | {"factors": 256}),
    "implicit_als": Fit("ImplicitModel", IMPLICIT_ALS),
    "default": Fit("RatingModel", {}),
    # The fewest iterations that reach the RMSE of LIBMF's 20 epochs, 0.7433 with seed 1.
    "default_short": Fit("RatingModel", {"iterations": 2}),
    "als_shop": Fit("RatingModel", ALS, "shop"),
    "implicit_als_shop": Fit("ImplicitModel", IMPLICIT_ALS | {"regularization": 5e-5}, "shop"),
    "default_shop": Fit("RatingModel", {}, "shop"),
}


def measure_fit(fit: Fit, seed: int) -> dict[str, Any]:
    """Return the time of the fit in this process, and its accuracy on the test rows."""
    train, test = load_synthetic_split(fit.shape, seed)
    model = getattr(cofi_rs, fit.model_name)(**fit.keywords, **FIT_KEYWORDS)
    if "rank_by" in model.get_params():
        model.set_params(rank_by="prediction")
    is_implicit = fit.model_name == "ImplicitModel"
    columns = train[:2] if is_implicit else train
    seconds, _ = time_call(lambda: model.fit(cofi_rs.Interactions.from_arrays(*columns)), 1)
    if is_implicit:
        is_sampled = test.user < 300_000
        events = cofi_rs.Interactions.from_arrays(test.user[is_sampled], test.item[is_sampled])
        accuracy = f"nDCG@20 {cofi_rs.evaluate(model, events, k=20)['ndcg']:.4f}"
    else:
        predicted = model.predict(test.user, test.item, unknown="allow")
        accuracy = f"RMSE {compute_rmse(predicted, test.value):.4f}"
    return {"seconds": seconds, "accuracy": accuracy}


def compare_builds(name: str, arguments: argparse.Namespace) -> None:
    # PYTHONPATH could make the other interpreter import this build.
    other_environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    builds = [(sys.executable, os.environ), (arguments.python, other_environment)]
    options = [name, "--seed", str(arguments.seed), "--simd", arguments.simd]
    results: list[list[dict[str, Any]]] = [[], []]
    for _ in range(arguments.rounds):
        for (python, environment), build_results in zip(builds, results, strict=True):
            command = [python, __file__, "--measure", python, *options]
            build_results.append(json.loads(subprocess.check_output(command, env=environment)))
    seconds = [statistics.median(result["seconds"] for result in rounds) for rounds in results]
    note = f"{results[0][0]['accuracy']}; the other build {results[1][0]['accuracy']}"
    print_result(name, *seconds, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python executable of the other build")
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(FITS)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--simd", choices=cofi_rs.simd_levels(), default=cofi_rs.simd_level())
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.jobs) - FITS.keys():
        parser.error(f"unknown job: {', '.join(unknown_names)}")
    cofi_rs.set_simd_level(arguments.simd)
    for name in arguments.jobs or FITS:
        if arguments.measure:
            print(json.dumps(measure_fit(FITS[name], arguments.seed)))
        else:
            compare_builds(name, arguments)
