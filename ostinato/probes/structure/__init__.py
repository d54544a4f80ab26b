"""Detection of structure in sound sequences (Orhan et al. 2025).

A model hears random sounds, then a repeating pattern, then an ending that breaks the pattern. If the model has
detected the pattern, the ending surprises it. The words used throughout this package:

    alphabet    the sounds to choose from, such as 20 tones
    element     one sound at one place in a trial
    trial       an opening, a regular block of several repetitions, and an ending
    twin        a control trial in which the sounds that broke the pattern are the expected ones
    draw        one random main trial with its twins and measures: a `TrialSet`
    design      a function that makes a draw
    protocol    a design, with the alphabet and the timing that turn its trials into sound
    effect      the surprise at sounds that break the pattern, minus that at the same sounds where they are expected

`by_rule` adds paradigms such as the oddball, whose trials are blocks that are drawn by a rule.
"""

from ostinato.probes.probe import Probe
from ostinato.probes.structure.settings import METHOD_VERSION

PROBE = Probe(
    title="Structure",
    jobs="ostinato.probes.structure.jobs:plan",
    figures="ostinato.reports.figures.sections:STRUCTURE",
    needs="surprise",
    method_version=METHOD_VERSION,
    baseline_model="transitions",
    enabled_by="structure.experiments",
    check_files="ostinato.probes.structure.jobs:check_files",
)
