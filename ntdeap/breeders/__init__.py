"""The built-in breeders, one a file. Each has founders, edits with their odds, a fit and a renewal."""
