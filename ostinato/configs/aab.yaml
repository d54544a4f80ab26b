# A paradigm of your own: is a model that has heard AAB (ga ga ti, li li na, ...) surprised by ABB in new syllables?
#   ostinato stimuli aab --config aab.yaml --out stimuli
#   ostinato eval CHECKPOINT --config aab.yaml --only structure
structure:
  paradigms:
    aab:
      pattern: AAB
      deviants: [ABB]
      alphabet: syllables
      repetitions: 8
      generalize: true  # new syllables each time; false repeats the same two
  experiments: [aab]
  battery: [aab]
