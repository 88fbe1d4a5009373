"""A study: its settings, and the run folder that they belong to."""

from hpcxai.study.folder import FLOW_IDENTITY, Study
from hpcxai.study.settings import PAPERS_KINDS

__all__ = ["FLOW_IDENTITY", "PAPERS_KINDS", "Study"]
