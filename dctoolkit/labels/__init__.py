"""What a student learns from: hard, teacher, cached or learned labels."""
