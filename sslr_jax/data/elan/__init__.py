"""ELAN annotation files (`.eaf`): reading their tiers, locating their media, and adding tiers."""
