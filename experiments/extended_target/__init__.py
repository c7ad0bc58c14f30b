"""A CNN that finds extended targets in binary images: figures 2, 12 and 13 of Braca et al.

It is trained on ellipses and rectangles, and tested on discs of n pixels, in the clutter that it
knows and in worse. The statistic is T = logit/n. All parameters are ours.
"""
