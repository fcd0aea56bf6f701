"""Computerized classification testing: choose items, estimate θ, and stop at a decision."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cutscore.design.design import Design as Design
    from cutscore.embedding import Session as Session
    from cutscore.files.settings.design_writer import save_design as save_design
    from cutscore.public.appeals import explain as explain
    from cutscore.public.appeals import rescore as rescore
    from cutscore.public.auditing import audit_export as audit_export
    from cutscore.public.banks import load_bank as load_bank
    from cutscore.public.calibration import calibrate as calibrate
    from cutscore.public.exporting import export_sessions as export_sessions
    from cutscore.public.loading import load_design as load_design
    from cutscore.public.loading import load_study as load_study
    from cutscore.public.monitoring import monitor as monitor
    from cutscore.public.studies import simulate as simulate
    from cutscore.scoring import score as score
    from cutscore.session.stepping import warm_up as warm_up
    from cutscore.studies.simulation import examinee_items as examinee_items
    from cutscore.studies.simulation import examinee_log as examinee_log
    from cutscore.studies.simulation import examinee_results as examinee_results
    from cutscore.tuning.tuning import tune as tune
    from cutscore_schemas.errors import CutscoreError as CutscoreError

# Imported on first use, so that a program which needs no kernel does not wait for numba.
_HOMES = {
    "CutscoreError": "cutscore_schemas.errors",
    "Design": "cutscore.design.design",
    "Session": "cutscore.embedding",
    "audit_export": "cutscore.public.auditing",
    "calibrate": "cutscore.public.calibration",
    "examinee_items": "cutscore.studies.simulation",
    "examinee_log": "cutscore.studies.simulation",
    "examinee_results": "cutscore.studies.simulation",
    "explain": "cutscore.public.appeals",
    "export_sessions": "cutscore.public.exporting",
    "load_bank": "cutscore.public.banks",
    "load_design": "cutscore.public.loading",
    "load_study": "cutscore.public.loading",
    "monitor": "cutscore.public.monitoring",
    "rescore": "cutscore.public.appeals",
    "save_design": "cutscore.files.settings.design_writer",
    "score": "cutscore.scoring",
    "simulate": "cutscore.public.studies",
    "tune": "cutscore.tuning.tuning",
    "warm_up": "cutscore.session.stepping",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("cutscore")
    if name not in _HOMES:
        raise AttributeError(f"module 'cutscore' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return __all__
