"""Built-in traffic: a river model on real data, late labels and an incident."""
