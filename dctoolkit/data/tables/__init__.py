"""Label tables: parsing them, and finding their columns by what they hold."""
