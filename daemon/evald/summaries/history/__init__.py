"""Each monitor's past, as sums in buckets of minutes, hours and days."""
