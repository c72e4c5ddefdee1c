"""What a hierarchy's capsules stand for: pictures of codes, parse trees and steering."""
