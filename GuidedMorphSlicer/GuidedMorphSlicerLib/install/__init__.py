"""Install what the worker lacks, in the background: `start(plan())`. Slicer's own packages are never written to."""

from GuidedMorphSlicerLib.install.job import InstallError, InstallJob, start
from GuidedMorphSlicerLib.install.planning import DECLINED, Plan, Python, is_ready, plan

__all__ = ["DECLINED", "InstallError", "InstallJob", "Plan", "Python", "is_ready", "plan", "start"]
