"""Growing a tree from histograms: the split rules, the search and the order of growth. Nothing here touches rows."""
