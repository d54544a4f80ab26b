# A tone is left out of a fast, regular train, after Yabe et al. 1997, NeuroReport 8:1971, who found a mismatch
# negativity only at SOAs under 150 ms. The regular control follows Sussman, Ritter and Vaughan 1998, NeuroReport 9:4167,
# whose deviants were tones. The tone and the rate of omissions are ours.
structure:
  paradigms:
    omission:
      soa_ms: 125
      duration_ms: 60
      length: 600
      probabilities: {1000Hz: 0.9, silence: 0.1}
      spacing: 2
      first_standards: 10
      contrasts:
        # Against the same silence in a block where every tenth tone is left out, so that silence is equally common.
        unpredictable: {deviant: silence, standard: 1000Hz, control: regular}
  experiments: [omission]
  battery: []
