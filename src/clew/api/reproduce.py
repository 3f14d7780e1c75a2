"""`clew reproduce`: run a paper's experiment, and test its claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from clew.api.compare import Comparison, compare
from clew.api.report import Report, report
from clew.display.page import render_card
from clew.errors import InputError, make_unknown_name_error
from clew.experiments import papers
from clew.experiments.papers import drga, gdq
from clew.experiments.papers.claims import Claim
from clew.experiments.store import ResultStore

_PAPERS: Final = {"drga": (drga.evaluate_claims, drga.FIGURES), "gdq": (gdq.evaluate_claims, gdq.FIGURES)}
_ALLOWED_ARGUMENTS: Final = ("seeds", "seed", "jobs", "cluster", "out", "force", "watch")


@dataclass(frozen=True)
class Reproduction:
    claims: Sequence[Claim]
    comparison: Comparison
    report: Report

    def to_dict(self) -> dict[str, Any]:
        return {
            "claims": [claim._asdict() for claim in self.claims],
            "page": str(self.report.page),
        } | self.comparison.to_dict()

    def _repr_html_(self) -> str:
        return render_card({"page": self.report.page}, [(Claim._fields, self.claims)])


def reproduce(paper: str, **arguments: Any) -> Reproduction:
    """Run the experiment of a paper, by default with 100 seeds, and write its report.

    Args:
        paper: "drga" or "gdq".
        arguments: `seeds`, `seed`, `jobs`, `cluster`, `out`, `force` and `watch`, as for `compare`.
    """
    if paper not in _PAPERS:
        raise make_unknown_name_error("paper", paper, _PAPERS)
    for name in arguments:
        if name not in _ALLOWED_ARGUMENTS:
            raise make_unknown_name_error("option", name, _ALLOWED_ARGUMENTS)
    comparison = compare(Path(papers.__file__).with_name(f"{paper}.toml"), **arguments)
    if comparison.failures:
        raise InputError(f"A run failed, so the claims were not judged: {comparison.failures[0]}")
    evaluate_claims, figures = _PAPERS[paper]
    claims = list(evaluate_claims({(group.world, group.learner): group for group in comparison.outcomes}))
    seed_range = (comparison.seeds.start, comparison.seeds.stop)
    store = ResultStore(comparison.folder)
    store.write_json("claims.json", {"claims": claims, "figures": figures, "seeds": seed_range})
    return Reproduction(claims, comparison, report(comparison.folder))
