"""Present results as terminal text, pictures, figures, tables and data for the HTML pages."""
