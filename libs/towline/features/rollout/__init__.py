"""How a release reaches the parents, and when it is complete.

The renderer says whether a parent waits its turn (`pacing`). Each watcher sums up its parents
(`tracker`), and the status-patcher turns those summaries into the Controller's record (`record`).
"""
