"""Finds the launch at which a failure starts, by running the test again with the instrument `trace`.

A first rerun, on the failing target and on a baseline, sketches every array of every launch. `flow` follows the
differences through those traces, and `suspects` picks the few launches at which one jumps. A second rerun gives each
suspect the baseline's own inputs and saves its outputs whole, for `confirming` to judge. So a launch is never blamed
for an error that it was handed. `locator` runs these steps.
"""
