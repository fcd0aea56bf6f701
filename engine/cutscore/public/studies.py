"""Run a study, for results that can show their report."""

from cutscore.design.study import Study
from cutscore.public.results import framed
from cutscore.studies import results, simulation
from cutscore.studies.shards import Runner


class Results(results.Results):
    __doc__ = results.Results.__doc__

    def __init__(self, found: results.Results) -> None:
        vars(self).update(vars(found))

    def page(self) -> str:
        """Return the report as HTML. A notebook shows it."""
        from cutscore.reports.study import report  # which a script may never need

        return report(self)

    def _repr_html_(self) -> str:
        return framed(self.page(), f"The report on {self.study.name}")


def simulate(study: Study, runner: Runner | None = None) -> Results:
    """Give every cell of a study to its examinees, and return the `Results`.

    Args:
        study: From `load_study`.
        runner: Runs the shards; by default, on all the cores of this machine.
    """
    return Results(simulation.simulate(study, runner))
