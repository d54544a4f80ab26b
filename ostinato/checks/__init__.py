"""`ostinato check`: tests a machine before a run is trusted to it, and predicts what the run will take."""
