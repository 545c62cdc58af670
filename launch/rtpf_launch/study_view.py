"""The summaries of `campaign` and `design`, in the terminal."""

from collections.abc import Iterator

from rich.table import Table

from rtpf_launch.printing import text_table
from rtpf_launch.rig import Rig
from rtpf_nodes.wire import Fields
from rtpf_sims.campaign import LOST_DEVIATIONS
from rtpf_sims.design import TOLERANCE


def campaign(rig: Rig, summary: Fields) -> Iterator[str | Table]:
    yield _heading(summary)
    yield f"Lost: {summary['lost']} ({_lost(rig)}). Mean N: {summary['mean_n']:.0f}.\n"
    groups = {"all runs": summary}
    if summary["lost"] and summary["kept"]:
        groups["not lost"] = summary["kept"]
    parts = {"RMSE": "rmse", "at the end": "final_rmse"}
    header = [f"{part}, {group}" for group in groups for part in parts]
    columns = [each[key] for each in groups.values() for key in parts.values()]
    rows = [[name, *(f"{each[name]:.3g}" for each in columns)] for name in summary["rmse"]]
    yield text_table(["state", *header], rows)
    nees = ", ".join(f"{each['nees']:.3g} ({group})" for group, each in groups.items())
    yield f"\nNEES: {nees}. Honest deviations give about {len(rows)}."
    if fitted := [
        (f"{sensor}.{name}", f"{each['rmse']:.2g}", f"{each['std']:.2g}", f"{each['coverage']:.0%}")
        for sensor, parameters in summary["calibration"].items()
        for name, each in parameters.items()
    ]:
        yield ""
        yield text_table(("calibration", "RMSE", "std", "in the 95% interval"), fitted)


def design(rig: Rig, summary: Fields) -> Iterator[str | Table]:
    candidates, n = summary["candidates"], summary["recommended"]
    yield _heading(summary)
    task = "smoothing" if summary["lag"] else "prediction" if summary["ahead"] else "filtering"
    yield f"V is how far the squared error of {task} is from the Cramér-Rao bound, in bounds.\n"
    line = "{n}|{distance:.4g}|{excess:.3g} ± {excess_std:.2g}|{lost}"
    rows = [line.format_map(each).split("|") for each in candidates]
    yield text_table(("N", "V", "over the largest's", "lost"), rows)
    yield ""
    rmse = next(each["rmse"] for each in candidates if each["n"] == n)
    rows = [[name, f"{rmse[name]:.3g}", f"{std:.3g}"] for name, std in summary["bound"].items()]
    yield text_table(("state", f"RMSE with {n}", "bound"), rows)
    yield ""
    if lost := candidates[-1]["lost"]:
        fate = "; V leaves those out" if summary["left_out"] else ""
        yield f"Even the largest N lost {lost} of {summary['runs']} runs ({_lost(rig)}){fate}."
    if summary["still_improving"]:
        yield f"Use N = {n} or more: the largest candidate is still improving. Try a larger --size."
    else:
        yield f"Use N = {n}: from there on, V is less than {TOLERANCE} over the largest's."
    if summary["within_noise"]:
        yield "That choice is within the noise of the simulation; more --runs would settle it."
    step, deadline = summary["step_time"]["p99"], summary["deadline"]
    yield f"Here 99% of its steps take under {1e3 * step:.3g} ms: use --deadline {deadline:.3g}."
    if step > 5 * (median := summary["step_time"]["median"]):
        yield f"Half take under {1e3 * median:.3g} ms, so the computer may be busy."
    if rig.simulator and (gap := 1 / max(rig.simulator.rates.values())) < deadline:
        yield f"That is longer than the {gap:.3g} s between messages: the filter may fall behind."


def _heading(summary: Fields) -> str:
    return "{runs} runs of {duration:g} s, seed {seed}.".format_map(summary)


def _lost(rig: Rig) -> str:
    if lost := rig.campaign.lost:
        return f"over {lost.distance:g} off in {', '.join(lost.states)} at the end"
    return f"a state over {LOST_DEVIATIONS:g} deviations off at the end"
