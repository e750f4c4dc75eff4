"""The operations that synchronise, pass tiles through queues, or bind tiles."""
