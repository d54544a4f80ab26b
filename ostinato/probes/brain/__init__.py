"""Prediction of fMRI responses to natural sounds (Tuckute et al. 2023)."""

from ostinato.probes.brain.settings import METHOD_VERSION
from ostinato.probes.probe import Probe

PROBE = Probe(
    title="Brain",
    jobs="ostinato.probes.brain.jobs:plan",
    figures="ostinato.reports.figures.sections:BRAIN",
    needs="features",
    method_version=METHOD_VERSION,
    baseline_model="spectrotemporal",
    enabled_by="brain.data",
    migration="ostinato.probes.brain.migration",
)
