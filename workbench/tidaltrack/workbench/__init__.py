"""The physicist's side: commands, file readers, simulation, evaluation and the monitor."""
