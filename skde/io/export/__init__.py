"""Write results to files, and hand them to other tools."""
