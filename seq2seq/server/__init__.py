"""The HTTP server: LibreTranslate's API, and a page that shows the models at work."""
