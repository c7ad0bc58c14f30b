"""What a sample shows about a tail, how surely, and whether its rows are independent."""
