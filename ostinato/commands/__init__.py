"""The verbs. Each imports its work inside its body, so that --help answers at once."""
