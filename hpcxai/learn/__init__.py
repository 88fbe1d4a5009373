"""The U-Net, its data and its trainer."""
