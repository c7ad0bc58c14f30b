"""Two handwritten digits, told apart from n images, after the follow-up arXiv:2301.07104."""
