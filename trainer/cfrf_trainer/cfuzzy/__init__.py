"""C-fuzzy trees and forests: every split is a fuzzy clustering of its rows."""
