"""Designs and studies that ship with cutscore."""

from pathlib import Path

EXAMPLES = Path(__file__).parent
