"""Time `SignalLoss`, forward and backward at batch 64: its scaling with length, and against stlcgpp if installed.

    python scripts/benchmark_signals.py

stlcgpp's masked Until takes many seconds and several GB; `--skip-peer-until` skips the formulas with Until.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import accumulate, combinations_with_replacement, product
from typing import Any

import torch
from torch import Tensor
from torch.profiler import profile

from hf_ltl.logic.syntax.formula import Comparison, Op
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.signals import SignalLoss

BATCH_SIZE = 64
GAMMA = 0.005
P = "y <= 0.4"
Q = "x >= 0.6"
NESTED_FORMULA = f"F({Q} & F {P})"
UNTIL_FORMULA = f"{P} U ({P} & {Q})"  # stlcgpp's Until also requires its left operand at the final step.
WINDOW_TEMPLATES = [f"F{{}} {Q}", f"G{{}} {P}", f"{P} U{{}} ({P} & {Q})"]
# Only a nested window is computed at every step.
SLIDING_WINDOW_TEMPLATES = [f"G[0,400]({template})" for template in WINDOW_TEMPLATES]

type LossFunction = Callable[[Tensor], Tensor]  # [batch, time, 2] to [batch]


def split_signals(trajectories: Tensor) -> dict[str, Tensor]:
    return dict(zip("xy", trajectories.unbind(dim=2), strict=True))


def build_signal_loss(formula: str, gamma: float = GAMMA) -> LossFunction:
    loss = SignalLoss(formula, gamma)
    return lambda trajectories: loss(split_signals(trajectories))


def build_stlcgpp_loss(formula: str, recurrent: bool, method: str = "logsumexp") -> LossFunction:
    """Return the negated robustness of `formula` in stlcgpp's masked or recurrent form, batched with `vmap`."""
    from stlcgpp import formula as stl

    def translate_formula(tree: Any) -> Any:
        if isinstance(tree, Comparison):
            signal = stl.Predicate(tree.left.name, lambda trajectory: trajectory[:, "xy".index(tree.left.name)])
            return signal <= tree.right if tree.op == "<=" else signal >= tree.right
        if tree.op is Op.AND:
            return stl.And(*map(translate_formula, tree.operands))
        operands = tree.operands[1].operands if tree.op is Op.UNTIL else tree.operands
        operator = getattr(stl, tree.op.name.title() + ("Recurrent" if recurrent else ""))
        interval = [tree.window.first, tree.window.last] if tree.window else None
        return operator(*map(translate_formula, operands), interval=interval)

    stl_formula = translate_formula(parse(formula))
    robustness = torch.vmap(partial(stl_formula.robustness, approx_method=method, temperature=1 / GAMMA))
    # The recurrent form takes its input in reverse time order.
    return lambda trajectories: -robustness(trajectories.flip(1) if recurrent else trajectories)


def sample_trajectories(num_steps: int) -> Tensor:
    """Return [batch, time, 2]. Each signal has a random mean, so that only some traces satisfy a rule."""
    generator = torch.Generator().manual_seed(0)
    means = torch.rand(BATCH_SIZE, 1, 2, generator=generator)
    return means + (torch.rand(BATCH_SIZE, num_steps, 2, generator=generator) - 0.5) / 2


def verify_against_stlcgpp(formula: str, num_steps: int, recurrent: bool) -> Tensor:
    """Assert that both libraries give the same verdicts and hard losses, and return the verdicts, [batch]."""
    trajectories = sample_trajectories(num_steps)
    stlcgpp_costs = build_stlcgpp_loss(formula, recurrent, method="true")(trajectories)
    verdicts = SignalLoss(formula).holds(split_signals(trajectories))
    torch.testing.assert_close(stlcgpp_costs < 0, verdicts)
    torch.testing.assert_close(stlcgpp_costs.relu(), build_signal_loss(formula, gamma=0)(trajectories))
    return verdicts


def make_workload(loss: LossFunction, num_steps: int) -> Callable[[], object]:
    """Return a function that runs one forward and one backward pass of `loss`."""
    trajectories = sample_trajectories(num_steps).requires_grad_()
    return lambda: torch.autograd.grad(loss(trajectories).sum(), trajectories)


def measure_cpu_seconds(workload: Callable[[], object]) -> float:
    """Return the median CPU time of `workload`, repeated for three seconds."""
    durations: list[float] = []
    while sum(durations) < 3:
        start_time = time.process_time()
        workload()
        durations.append(time.process_time() - start_time)
    return statistics.median(durations)


def measure_peak_bytes(workload: Callable[[], object]) -> int:
    """Return the peak memory that torch allocates during `workload`, excluding the input."""
    with profile(profile_memory=True) as profiler:
        workload()
    memory_events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    memory_events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in memory_events))


def print_growth() -> None:
    rows = ["| Formula | 1,000 steps | 10,000 steps | Growth in time | Growth in memory |", "|---|---|---|---|---|"]
    sliding_formulas = [
        f"G({template.format(f'[5,{4 + width}]')})" for template in WINDOW_TEMPLATES[::2] for width in (10, 100, 500)
    ]
    for formula in [NESTED_FORMULA, UNTIL_FORMULA, *sliding_formulas]:
        workloads = [make_workload(build_signal_loss(formula), num_steps) for num_steps in (1_000, 10_000)]
        durations = [measure_cpu_seconds(workload) for workload in workloads]
        peaks = [measure_peak_bytes(workload) for workload in workloads]
        cells = " | ".join(
            f"{seconds * 1e3:.1f} ms, {peak / 2**20:.1f} MiB" for seconds, peak in zip(durations, peaks, strict=True)
        )
        rows.append(f"| `{formula}` | {cells} | {durations[1] / durations[0]:.1f}× | {peaks[1] / peaks[0]:.1f}× |")
    print(*rows, sep="\n")  # The table is printed last, because the profiler also prints.


def print_agreement() -> None:
    """Compare verdicts for every window within 8 steps, alone and nested, on traces just long enough to contain it."""
    verdicts = torch.cat(
        [
            verify_against_stlcgpp(f"{outer}({template.format(f'[{first},{last}]')})", last + 4, recurrent=False)
            for first, last in combinations_with_replacement(range(8), 2)
            for template, outer in product(WINDOW_TEMPLATES, ["", "F[1,3]", "G[0,3]"])
        ]
    )
    print(f"All {len(verdicts):,} verdicts on windows agree with stlcgpp's; {verdicts.sum():,} of them are true.\n")


def print_comparison(cases: list[tuple[str, int]]) -> None:
    print("| Formula | Steps | hf-ltl | stlcgpp, masked (its default) | stlcgpp, recurrent |\n|---|---|---|---|---|")
    for formula, num_steps in cases:
        seconds = measure_cpu_seconds(make_workload(build_signal_loss(formula), num_steps))
        cells = []
        for recurrent in (False, True):
            verify_against_stlcgpp(formula, num_steps, recurrent)
            stlcgpp_seconds = measure_cpu_seconds(make_workload(build_stlcgpp_loss(formula, recurrent), num_steps))
            cells.append(f"{stlcgpp_seconds * 1e3:,.0f} ms ({stlcgpp_seconds / seconds:,.0f}×)")
        print(f"| `{formula}` | {num_steps} | {seconds * 1e3:.2f} ms | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--skip-peer-until", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_growth()
    print()
    if find_spec("stlcgpp") is None:
        print("stlcgpp is not installed, so there is no comparison.")
        return
    print_agreement()
    # The windows are narrow, because stlcgpp's time grows with their width.
    windowed_formulas = [template.format("[5,14]") for template in WINDOW_TEMPLATES + SLIDING_WINDOW_TEMPLATES]
    cases = [(NESTED_FORMULA, 100), (NESTED_FORMULA, 500), (UNTIL_FORMULA, 100)]
    cases += [(formula, 500) for formula in windowed_formulas]
    if options.skip_peer_until:
        cases = [(formula, num_steps) for formula, num_steps in cases if " U" not in formula]
    print_comparison(cases)


if __name__ == "__main__":
    main()
