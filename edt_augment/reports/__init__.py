"""What users look at: self-contained HTML pages, and the audit in the terminal."""
