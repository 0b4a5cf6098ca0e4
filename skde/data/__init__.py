"""What the rows and genes mean: labels, donors, designs, networks and one cell type's profiles."""
