"""DCE series and whole studies, built from pairwise registrations. `api` is the way in."""
