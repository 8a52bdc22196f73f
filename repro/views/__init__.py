"""Views of one stored verdict. None of them trains, and none imports torch."""
