"""The three stages of an evaluation, as pure functions.

1. `matching.match_detections` matches detections to objects within each image and class.
2. `ranking.rank_detections` orders them by score, and accumulates true and false positives.
3. `scores.compute_scores` integrates the precision-recall curves into average precision (AP).
"""
