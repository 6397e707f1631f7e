"""All that only the files of earlier releases need."""
