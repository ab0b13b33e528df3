"""The slide viewer: looking at results, reviewing mitoses and teaching classes, in the user's browser."""
