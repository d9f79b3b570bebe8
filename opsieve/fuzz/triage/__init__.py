"""From the failures of a run to findings: one for each cause, minimized, ranked and checked against acceptances."""
