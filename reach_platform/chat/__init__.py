"""The chat door: presses of a card's buttons in Slack and Feishu, by callback or over the vendor's socket."""
