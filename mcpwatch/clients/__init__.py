"""What is known of each agent client: its config, its transcript, and what it shows the model."""
