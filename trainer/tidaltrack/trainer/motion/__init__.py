"""Train the live TCN on made-up breathing, tune it to a rehearsal, and compare the forecasts on that."""
