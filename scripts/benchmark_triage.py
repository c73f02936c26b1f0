"""The worklist's order, the workload's intervals and the risk factors, with default settings.

    HF_LTL_DATA=... python scripts/benchmark_triage.py [backtests] [factors]

backtests  a model is trained up to the start of the case at --first, and tested at eight later cutoff times
factors    simulated loans with two planted causes among eight irrelevant columns
"""

import argparse
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from benchmark_deadlines import measure_cpu_seconds
from benchmark_forecast import BACKTEST_RULES, read_public_log, train_predictor
from benchmark_planted import train_pipeline
from benchmarking import create_parser, print_header, print_row, run_parts

from hf_ltl.decoding.case_forecasts import compute_forecast
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.evaluation.worklist_metrics import score_worklist
from hf_ltl.logs.event_log import get_earliest_times
from hf_ltl.logs.local_time import format_iso_time
from hf_ltl.logs.snapshot import create_snapshot, get_last_observation_times

sys.path.append(str(Path(__file__).parents[1]))
from tests.forecast import planted

RULES = BACKTEST_RULES | {
    "sepsis": "Response[Admission NC, {Release A, Release B, Release C, Release D, Release E}] within 7d",
    "receipt": "Response[Confirmation of receipt, T05 Print and send confirmation of receipt] within 7d",
}
CUTOFF_COUNT = 8
CAUSES = {planted.NO_REJECTION: "Amount", planted.DEADLINE: "Team"}


def benchmark_backtests(options: argparse.Namespace) -> None:
    print_header(
        "Log", "Violations in 7 days", "In the top 20", "By nearest due", "By overall risk", "Intervals", "Cover"
    )
    for name in options.logs:
        log = read_public_log(name)
        if name == "road_traffic_fines":
            log = log.select(log.sort_by_start()[::8])
        start_times = np.sort(get_earliest_times(log.times, log.case_offsets))
        percentiles = np.linspace(options.first, options.last, CUTOFF_COUNT)
        cutoffs = [format_iso_time(start_times[int(len(log) * percentile / 100)]) for percentile in percentiles]
        _, predictor = train_predictor(log, [RULES[name]], "lstm", as_of=cutoffs[0])
        totals: Counter[str] = Counter()
        for cutoff in cutoffs:
            snapshot = create_snapshot(log, cutoff)
            cases = ObservedCases.from_log(log).select(snapshot.case_indices)
            context = predictor.create_context(snapshot.log, snapshot.cutoff_time)
            forecast = compute_forecast(predictor, context, predictor.default_options)
            metrics = score_worklist(
                context, forecast, cases, get_last_observation_times(cases.log) > snapshot.cutoff_time
            )
            totals.update(
                metrics["top_violations"] | {key: metrics["workload"][key] for key in ("intervals", "covered")}
            )
        counts = (totals[key] for key in ("total", "horizon_risk", "nearest_due", "overall_risk", "intervals"))
        print_row(name, *counts, f"{totals['covered'] / totals['intervals']:.0%}" if totals["intervals"] else "")


def benchmark_factors(options: argparse.Namespace) -> None:
    print_header("Seed", "Cause", "Affected cases", "Cause is first", "Largest irrelevant effect", "Time, ratio")
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        scenario = planted.simulate_loans(seed, planted.reject_large_amounts, noise_column_count=8, case_count=2000)
        pipeline = train_pipeline(scenario.events, scenario.rules, "lstm", seed=seed)
        predict = partial(pipeline, scenario.events, as_of=None)
        for rule, cause in CAUSES.items():
            pipeline.rules = [rule]
            factors_by_case = [
                prediction["risk_factors"]
                for prediction in predict(explain=True)
                if prediction["running_probability"] > 0.5 and not prediction["lost_rules"]
            ]
            first_rate = np.mean([bool(factors) and factors[0]["name"] == cause for factors in factors_by_case])
            noise_effects = [
                abs(factor["effect"]) for factors in factors_by_case for factor in factors if "Noise" in factor["name"]
            ]
            time_ratio = measure_cpu_seconds(partial(predict, explain=True)) / measure_cpu_seconds(predict)
            print_row(
                seed,
                cause,
                len(factors_by_case),
                f"{first_rate:.0%}",
                f"{max(noise_effects, default=0):.3f}",
                f"{time_ratio:.2f}",
            )


def main() -> None:
    parts = {"backtests": benchmark_backtests, "factors": benchmark_factors}
    parser = create_parser(__doc__, parts)
    parser.add_argument("--logs", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--first", type=float, default=60, help="the first cutoff, as a percentile of the starts")
    parser.add_argument("--last", type=float, default=90)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    main()
