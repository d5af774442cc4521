"""The site itself: home, navigation, language and error pages."""
