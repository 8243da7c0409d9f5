"""Output for people: pages, plots, tables, annotation files and the live window."""
