"""What a person reads and sees: the verdict, plots, animation, keyboard play and the web export."""
