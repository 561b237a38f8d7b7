"""Training whose state is derived, and that resumes to the very bits. See `docs/training.md`."""

from tokitai_verify.training.checkpoint import Checkpoint
from tokitai_verify.training.continuation import differences
from tokitai_verify.training.learners import SGD, AdamW, Momentum, Schedule
from tokitai_verify.training.parameters import Parameter
from tokitai_verify.training.system import System
from tokitai_verify.training.tkp1 import Record
from tokitai_verify.training.trainer import Trainer

__all__ = [
    "SGD",
    "AdamW",
    "Checkpoint",
    "Momentum",
    "Parameter",
    "Record",
    "Schedule",
    "System",
    "Trainer",
    "differences",
]
