"""What is worth trying: generating, judging and minimizing cases, and the campaigns that do so."""
